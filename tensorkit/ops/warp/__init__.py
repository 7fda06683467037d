"""The projective warp, its matrices and its gradients."""
