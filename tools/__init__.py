"""Host tools that train, export, verify and score edgealign models."""
