"""`gpuwright autoscale`: a pure decision (`decide`), and the jobs that carry it out (`loop`)."""
