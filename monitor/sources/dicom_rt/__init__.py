"""DICOM-RT: finding the plans among files, and reading their structures, doses and beams."""
