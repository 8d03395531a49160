"""`arm prepare`: a verified four-format SFT set, and RL and test questions apart from it."""
