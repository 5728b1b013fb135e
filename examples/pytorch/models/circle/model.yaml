classes:
  names: [outside, inside]
  top: 1
  activation: softmax
