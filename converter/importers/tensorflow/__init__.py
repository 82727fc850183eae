"""The TensorFlow frontend, for GraphDefs and SavedModels."""
