"""Make tree, crown and trunk labels from boxes, polygons and trunk masks."""
