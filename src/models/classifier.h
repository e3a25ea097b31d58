// The head of a sequence classifier, which turns a text into a score for each label. A reranker is a classifier with
// one label. A folder marks such a model by its class, and a GGUF by the head's last matrix.
#pragma once

#include "models/keys.h"

namespace ferry::models {

// GGUF's name for the head's last linear layer, which has a row for each label.
inline constexpr std::string_view kGgufClassifier = "cls.output";

// Finds out whether the model is a classifier. If it is, the function maps its labels, sets its pooling to kRank, marks
// it as not generating, and gives a new folder the "...ForSequenceClassification" among the family's classes.
//
// A folder whose sentence-transformers modules pool the hidden states is an embedder, whatever its class. Call this
// function before any other that maps the pooling.
bool classifier_keys(Keys& keys);

// Returns what `classifier_keys` has returned.
bool is_classifier(const Hyperparameters& config);
// Makes `is_classifier` false for a folder, whose head is then no part of the model. Call it before `classifier_keys`.
void forget_classifier(Hyperparameters& config);

// Returns a classifier's number of labels.
uint64_t label_count(const Hyperparameters& config);
// Adds a classifier's last linear layer, which is `name` in `module`. The module must have no prefix in GGUF.
void classifier_output(const Module& module, std::string_view name, bool has_bias, const Transforms& transforms = {});

}  // namespace ferry::models
