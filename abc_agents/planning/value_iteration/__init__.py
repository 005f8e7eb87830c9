"""Value iteration on a grid."""
