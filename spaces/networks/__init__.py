"""The spaces' torch modules, apart from their genomes so that listing spaces needs no torch."""
