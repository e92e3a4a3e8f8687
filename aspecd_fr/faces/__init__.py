"""From a photo to raw templates: decoding, InsightFace's models, and the choice of a face."""
