"""The rules for a GPU's state, a module for each subject.

They and docs/card-state.md name these sources. All but the last are on GitHub.

nvml.h      NVIDIA/go-nvml, pkg/nvml/nvml.h (2f9e261)
DCGM        NVIDIA/DCGM (72fa3fe): modules/health/DcgmHealthWatch.cpp, common/DcgmGPUHardwareLimits.h,
            nvvs/diag-skus.yaml.in
Azure       Azure/azurehpc-health-checks (0e0a1ac), conf/ and customTests/
gpud        leptonai/gpud (4a8de33a), components/
RMA policy  NVIDIA's rules for a return, at docs.nvidia.com/deploy/a100-gpu-mem-error-mgmt
"""
