"""The rules that make features, each written once against `Operations`."""
