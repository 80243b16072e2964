"""DeepSpeech2, and the reader of deepspeech.pytorch's checkpoints."""
