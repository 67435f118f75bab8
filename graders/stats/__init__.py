"""Statistics for rates and for the graders behind them."""
