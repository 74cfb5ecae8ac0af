"""Reads models that XGBoost or LightGBM trained. Neither library is imported."""
