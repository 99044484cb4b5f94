"""CT findings and report sections: sentences, tables and charts."""
