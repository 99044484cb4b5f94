"""The monthly report for the protocol review committee."""
