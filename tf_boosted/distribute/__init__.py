"""The workers that train one model together."""
