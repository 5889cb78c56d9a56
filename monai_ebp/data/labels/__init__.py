"""Labels that name their structures, where a label map only numbers them."""
