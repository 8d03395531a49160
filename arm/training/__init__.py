"""SFT and RL, on TRL's trainers. No other package imports TRL."""
