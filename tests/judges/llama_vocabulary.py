"""Tokenizes many texts with llama.cpp's library.

llama-tokenize takes one text, and appends no EOS unless the model also has a BOS. This does what the other programs do.
"""

from judges.libllama import Llama, isolated


@isolated
def token_ids(model, texts):
    llama = Llama(model, vocab_only=True)
    return [llama.tokenize(text) for text in texts]
