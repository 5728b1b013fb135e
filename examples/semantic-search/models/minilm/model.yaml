# The model's own files give the rest: 256 tokens, mean pooling, length 1.
text:
embedding:
