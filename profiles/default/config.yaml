# Snakemake reads this profile by itself.

# gpuchar holds a lock of its own on the run, which `kill -9` does not leave behind.
nolock: true
rerun-incomplete: true
keep-going: true
# A finished cell is outdated by its settings and its suite's method, not by new code or a moved environment.
rerun-triggers: [mtime, params]
# The default scheduler starts a solver for every job.
scheduler: greedy
# With `--sdm apptainer`, this shows the GPUs to the jobs. For AMD's, it is --rocm.
apptainer-args: "--nv "
# One cell at a time on each GPU. --resources replaces this list, and a GPU's cells then wait for each other.
resources:
  [card0=1, card1=1, card2=1, card3=1, card4=1, card5=1, card6=1, card7=1,
   card8=1, card9=1, card10=1, card11=1, card12=1, card13=1, card14=1, card15=1]
