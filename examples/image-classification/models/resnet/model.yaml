# As the model was trained: these are the values of its preprocessor_config.json.
image:
  resize: crop
  crop_fraction: 0.875
  crop_rounding: transformers
  interpolation: bicubic
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
classes:
  names: config.json
  activation: softmax
