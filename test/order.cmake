# CTest starts the costliest tests first, but in a fresh build it knows no costs. These would leave cores idle at the end.
foreach(example layer bert moe linear delta_net whisper)
  set_tests_properties(All/Examples.AssembleForEveryFamilyWithNoSpills/${example} PROPERTIES COST 1000)
endforeach()

# This case compiles a bundle that the later ones find in the cache, so it must not run beside them.
set_tests_properties(Images/Machines.RunABundleForAllTargets/0 PROPERTIES COST 2000)
