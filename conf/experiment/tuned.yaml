# @package _global_
# The default, under which conf/tuned/ALGO-ENV.yaml applies if it exists.
{}
