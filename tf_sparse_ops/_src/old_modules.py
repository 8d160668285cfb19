"""Keeps the modules of 0.1.0 importable, since its saved files and pickles name them."""

import sys

_MODULES = {
    "layers": "embedding_bag gat_conv gcn_conv hashed_bag hashed_fields rank_attention sage_conv "
    "send_recv stochastic_cast",
    "optimizers": "ftrl loss_scale rowwise_adagrad",
    "ops": "graph hashed_bag rank_attention send_recv",
}


def alias(package: str) -> None:
    """Each becomes the public module that exports its classes."""
    for folder, names in _MODULES.items():
        public = sys.modules.setdefault(f"{package}.{folder}", sys.modules[package])
        sys.modules |= {f"{package}.{folder}.{name}": public for name in names.split()}
