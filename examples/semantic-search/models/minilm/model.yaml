# Both keys take their defaults: tokenizer.json, mean pooling, length 1.
text:
embedding:
