"""Making collectives asynchronous, and running other work while transfers are under way."""
