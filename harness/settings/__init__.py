"""Study files and key=value arguments, checked and resolved into plug-ins."""
