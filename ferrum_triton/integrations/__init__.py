"""How each framework sees an op: its gradients, its transforms and its compiler."""
