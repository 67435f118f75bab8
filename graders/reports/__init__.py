"""Reports: their shape, the arithmetic behind them, and their text formats."""
