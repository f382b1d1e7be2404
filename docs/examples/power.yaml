# A simulation study on synthetic data: how often does a two-group trial detect a true effect?
# It calls no model, so it needs no API key. The functions are in power.py.
tasks:
  study:
    python: design          # spawns a task for each effect size, and each of those spawns simulations
    args:
      effects: [0.2, 0.5, 0.8]
      sizes: [20, 50, 100]
    check: power_rises_with_size
  table:
    python: tabulate        # its parameter `study` makes it wait for that task
  report:
    shell: printf '%s\n' {{ table }} | tee power.txt
