"""`arm prepare`: a verified SFT set in every format, and RL and test questions apart from it."""
