"""Plan findings and report sections: sentences, tables and charts."""
