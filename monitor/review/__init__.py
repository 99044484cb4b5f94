"""Reviewing findings, and the evidence behind them."""
