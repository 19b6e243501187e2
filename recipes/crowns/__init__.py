"""The recipe of the bundled `crowns` model: python -m recipes.crowns --help"""
