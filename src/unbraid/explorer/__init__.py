"""A local page, and JSON routes, for trying a model on some images. Needs the explorer extra."""

from unbraid.extras import needing_extra

with needing_extra("explorer", "The explorer"):
    from unbraid.explorer.routes import create_app
    from unbraid.explorer.server import serve

__all__ = ["create_app", "serve"]
