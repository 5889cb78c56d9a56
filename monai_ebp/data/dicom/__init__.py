"""DICOM: one reader of files, and the CT series, films and labels that are made of them."""
