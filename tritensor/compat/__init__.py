"""Every private name of torch and Triton that tritensor uses, each with its reason."""
