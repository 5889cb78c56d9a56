"""From shells to a surface: depth fusion, and the paper's min-cut, KDE and alpha shape."""
