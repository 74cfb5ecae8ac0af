"""The `Operations` of each runtime, and how it hands its inputs to the pipeline."""
