"""EBP beside MONAI's baselines on any task in the Medical Segmentation Decathlon's layout."""
