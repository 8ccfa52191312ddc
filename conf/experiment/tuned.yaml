# @package _global_
# The default, under which conf/tuned/ALGO-ENV.yaml applies, or else conf/general/ALGO.yaml.
{}
