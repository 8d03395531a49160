"""`arm serve`: OpenAI's chat API over `arm.Reasoner`."""
