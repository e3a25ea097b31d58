"""The openings from which a model's own calibration text is sampled.

Each sets a subject and a style in few tokens, because only what follows is the model's own text. None ends in a space,
which most tokenizers join to the next word.
"""

# ruff: noqa: RUF001

import enum
from collections.abc import Iterator


class Kind(enum.Enum):
    """The kinds of text. Each has its own share of the calibration."""

    EXPOSITION = enum.auto()
    NARRATIVE = enum.auto()
    EVERYDAY = enum.auto()
    CODE = enum.auto()
    REQUEST = enum.auto()  # A user's message, which an assistant answers.
    DIALOGUE = enum.auto()
    FOREIGN = enum.auto()
    FORMAL = enum.auto()


_PERCENT = {
    Kind.CODE: 25,
    Kind.EXPOSITION: 20,
    Kind.REQUEST: 16,
    Kind.NARRATIVE: 10,
    Kind.EVERYDAY: 10,
    Kind.FORMAL: 8,
    Kind.FOREIGN: 7,
    Kind.DIALOGUE: 4,
}


def balanced_kinds() -> Iterator[Kind]:
    """Yields kinds without end, so that each has nearly its share of every prefix."""
    owed = dict.fromkeys(_PERCENT, 0)
    while True:
        for kind, percent in _PERCENT.items():
            owed[kind] += percent
        chosen = max(owed, key=owed.__getitem__)
        owed[chosen] -= 100
        yield chosen


OPENINGS: dict[Kind, tuple[str, ...]] = {
    Kind.EXPOSITION: (
        "The siege began in the spring of 1453, when",
        "Margaret Okafor (born 12 March 1948) is a Nigerian",
        "The river rises in the mountains of northern Peru and flows",
        "The band's third studio album was released in October 1994. Critics",
        "Abstract. We measured the expression of inflammatory cytokines in",
        "WASHINGTON — Senate leaders said on Tuesday that",
        "Shares of the company fell 7.4% in early trading after",
        "The defendant appeals from a judgment of the district court, arguing that",
        "8. Limitation of Liability. To the extent permitted by applicable law,",
        "A neutron star forms when the core of",
        "Kant's objection to this argument is that",
        "A 58-year-old man was admitted with fever and chest pain. On examination,",
        "United scored twice in the last ten minutes on Saturday to",
        "The grey heron (Ardea cinerea) is a wading bird that",
        "When a central bank raises interest rates,",
        "The scheduler assigns each process a priority. If two threads",
        "Built between 1871 and 1886, the cathedral",
        "Section 4. (a) No person shall operate or cause to be operated",
        "In organic chemistry, a substitution reaction",
        "The episode was written by the series' creator and first aired on",
        "The storm made landfall on September 9 with winds of",
        "Recent work on neural networks (Chen et al., 2019) has shown that",
        "Police in Melbourne have arrested two men after",
        "Under the Tang dynasty, trade along the",
        "This option controls how the server handles expired connections. By default,",
        "Languages that mark case on the noun tend to",
        "The committee's report makes three recommendations on housing. First,",
        "The game is a turn-based strategy title in which the player",
    ),
    Kind.NARRATIVE: (
        '"You were not supposed to come back," she said, and',
        "CHAPTER IV.\n\nIt was late in November when Mr. Harcourt, having dined alone,",
        "The ship had been drifting for nine days when the captain",
        "Once upon a time, a little fox who was afraid of the dark",
        "I was eleven the summer my father lost his job, and",
        "Detective Alvarez looked at the body, then at the window.",
        "The wind is in the barley now,\nThe light is on the hill,\n",
        "The airlock opened. Beyond it, the station",
        "And the king said unto his servants,",
        "He didn't answer her texts for three days. When he finally",
        "The old witch set down her staff and laughed. “",
        "June 14th.—We left the village at dawn, with two mules and",
        "My friends, we have not gathered here today to",
        "Nobody in the town could remember when the Novak sisters had",
    ),
    Kind.EVERYDAY: (
        "So my landlord just told me that he's keeping the deposit, and honestly I",
        "I bought these headphones two months ago. Pros:",
        "Lentil soup with lemon\n\nIngredients:\n- 2 cups",
        "Hi Daniel,\n\nThanks for sending the draft. I have a few",
        "Re: Engine stalls when cold\n\nI had the same problem with my 2009",
        "We spent three days in Lisbon, and here's what I'd",
        "How to fix a leaking tap\n\nStep 1:",
        "Unpopular opinion: the sequel is way better than the original because",
        "We are hiring! As a senior accountant on our team, you will",
        "Frequently asked questions\n\nQ: Can I cancel my order?\nA:",
        "After upgrading to Ubuntu 22.04 my wifi stopped working. I tried",
        "To the Editor:\n\nYour article on school funding overlooks",
        "If you're new to running, the biggest mistake you can make is",
        "Join us on Friday, May 6 at 7:30 p.m. for",
    ),
    Kind.CODE: (
        "import os\nimport sys\nfrom pathlib import Path\n\n\ndef",
        'class LRUCache:\n    """A cache with a fixed capacity."""\n\n    def __init__(self',
        "import numpy as np\nimport pandas as pd\n\ndf = pd.read_csv(",
        "    def test_rejects_invalid_input(self):\n        with self.assertRaises(",
        "        except KeyError:\n            return None\n\n    def _parse_header(self, line):\n",
        "import torch\nfrom torch import nn\n\n\nclass",
        "def merge_intervals(intervals: list[tuple[int, int]]) ->",
        "from django.db import models\n\n\nclass Invoice(",
        "#include <stdio.h>\n#include <stdlib.h>\n\nstatic int",
        "static int device_probe(struct platform_device *pdev)\n{\n\tstruct",
        "/* Reads one block into the buffer. Returns -1 on error. */\nssize_t read_block(",
        "#include <memory>\n#include <vector>\n\nnamespace geometry {\n\ntemplate <typename T>\nclass",
        "void Parser::parseExpression(const std::string& input) {\n  for (size_t i",
        "#ifndef QUEUE_H\n#define QUEUE_H\n\ntypedef struct",
        "const express = require('express');\nconst app = express();\n\napp.",
        "import React, { useState } from 'react';\n\nexport default function",
        "export interface Options {\n  timeout?: number;\n",
        "function debounce(callback, delay) {\n  let",
        "package com.example.orders;\n\nimport java.util.List;\n\npublic class",
        "    @Override\n    public boolean equals(Object other) {\n        if",
        "using System;\nusing System.Linq;\n\nnamespace Inventory\n{\n    public",
        'package server\n\nimport (\n\t"fmt"\n\t"net/http"\n)\n\nfunc',
        "use std::collections::HashMap;\n\n#[derive(Debug, Clone)]\npub struct",
        "impl<'a> Iterator for Tokens<'a> {\n    type Item =",
        '#!/bin/bash\nset -euo pipefail\n\nfor file in "$@"; do\n',
        "CREATE TABLE customers (\n    id INTEGER PRIMARY KEY,\n",
        "SELECT c.name, COUNT(*) AS total\nFROM",
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n',
        ".navbar {\n  display: flex;\n",
        "<?php\n\nclass UserController extends Controller\n{\n    public function",
        "module Billing\n  class Subscription < ApplicationRecord\n",
        "## Installation\n\n```bash\ngit clone",
        "cmake_minimum_required(VERSION 3.16)\nproject(",
        "diff --git a/src/main.c b/src/main.c\n--- a/src/main.c\n+++ b/src/main.c\n@@ -41,7",
    ),
    Kind.REQUEST: (
        "Why is the sky blue, but red at sunset?",
        "Write a Python function that finds duplicate files in a folder.",
        "I have a job interview tomorrow and I'm really nervous. Any advice?",
        "A train covers 180 km in 2.5 hours. How long does it need for 300 km? Show your steps.",
        "Write a short story about a lighthouse keeper who gets a strange letter.",
        "Compare renting and buying a home, in a table.",
        "Draft a polite email asking my manager for a week off.",
        "What caused the First World War?",
        'My JavaScript says "undefined is not a function". How do I debug it?',
        "Plan a weekend in Kyoto on a small budget.",
        "Translate into French, and explain the grammar: I wish I had known earlier.",
        "what can i cook with eggs, rice and spinach",
        "Explain how vaccines work to a ten-year-old.",
        "Pretend you are a pirate captain, and welcome me aboard.",
        "Is it ever right to lie? Give both sides.",
        "Give me ten names for a bakery, each with a slogan.",
        "How do I undo my last git commit without losing the changes?",
        "Hi! Who are you, and what can you help me with?",
        "Return JSON with the name, date and city: Ana Ruiz landed in Oslo on 3 May.",
        "Write a poem about the first snow.",
        "¿Cómo puedo dormir mejor?",
        "请简单介绍一下太阳系。",
    ),
    Kind.DIALOGUE: (
        "Interviewer: How did you get started?\nGuest: Well, you know, I",
        "Customer: Hello, my parcel never arrived.\nAgent: I'm sorry to hear that.",
        "[21:04] <mika> anyone around? my build keeps failing\n[21:05] <",
        "INT. KITCHEN - NIGHT\n\nSARAH\nWhere have you been?\n\nTOM\n",
        "A: Are you doing anything this weekend?\nB: Not really. Why?\nA:",
        "Student: I don't understand why we divide here.\nTeacher:",
    ),
    Kind.FOREIGN: (
        "La ciudad fue fundada en el siglo XVI por",
        "Die Bundesregierung hat am Mittwoch beschlossen, dass",
        "Il faisait déjà nuit lorsque nous sommes arrivés à",
        "近年来，随着城市人口的增长，",
        "В начале девятнадцатого века в России",
        "東京から電車で二時間ほどの小さな町に、",
        "Segundo os pesquisadores, o novo tratamento",
        "Per preparare un buon risotto bisogna",
        "한국의 전통 음식은",
        "أعلنت وزارة الصحة اليوم أن",
        "भारत में मानसून के दौरान",
        "Wczoraj wieczorem mieszkańcy Krakowa",
        "Pemerintah mengumumkan bahwa harga",
        "他推开门，看见桌上放着一封信。",
    ),
    Kind.FORMAL: (
        "Theorem 2.1. Let $G$ be a finite group and let $H$ be",
        "Problem: Solve 3x^2 - 14x + 8 = 0.\nSolution:",
        '{\n  "id": 4821,\n  "name": "',
        "| Country | Capital | Population | Area (km²) |\n|---|---|---|---|\n|",
        "Question: A shop sells pens at $1.20 each. Maya buys 15 and pays with $20. What is her change?\nAnswer:",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n",
        "Integrating by parts, we obtain\n\\begin{equation}\n",
        "date,region,product,units,price\n2021-03-01,",
        "2023-08-14 09:12:55 ERROR [worker-3]",
        "Which of the following best describes osmosis?\nA.",
        "References\n\n[1] J. Andersen and",
        '<?xml version="1.0" encoding="UTF-8"?>\n<catalog>\n',
    ),
}
