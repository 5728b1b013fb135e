# Optional. With these lines callers may send a picture, and get class names back.
# A call that sends the model's own tensor, "pixels", still gets its own "probabilities".
image:
classes:
  names: classes.txt
  top: 3
