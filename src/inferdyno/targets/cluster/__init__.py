"""An engine on Kubernetes, through the user's own `kubectl`."""
