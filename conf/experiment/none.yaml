# @package _global_
# The settings of the algo and env files alone.
{}
