name: baleen-cuda
channels:
  - conda-forge
dependencies:
  - _openmp_mutex=4.5=20_gnu
  - cuda-cccl_linux-64=13.0.85=ha770c72_0
  - cuda-crt-dev_linux-64=13.0.88=ha770c72_0
  - cuda-crt-tools=13.0.88=ha770c72_0
  - cuda-cudart=13.0.96=hecca717_0
  - cuda-cudart-dev=13.0.96=hecca717_0
  - cuda-cudart-dev_linux-64=13.0.96=h376f20c_0
  - cuda-cudart-static=13.0.96=hecca717_0
  - cuda-cudart-static_linux-64=13.0.96=h376f20c_0
  - cuda-cudart_linux-64=13.0.96=h376f20c_0
  - cuda-nvcc-dev_linux-64=13.0.88=he91c749_0
  - cuda-nvcc-impl=13.0.88=h85509e4_0
  - cuda-nvcc-tools=13.0.88=he02047a_0
  - cuda-nvvm-dev_linux-64=13.0.88=ha770c72_0
  - cuda-nvvm-impl=13.0.88=h4bc722e_0
  - cuda-nvvm-tools=13.0.88=h4bc722e_0
  - cuda-version=13.0=hc7b4dd1_3
  - libgcc=16.2.0=ha9f2e26_7
  - libgomp=16.2.0=he0feb66_7
  - libnvptxcompiler-dev=13.0.88=ha770c72_0
  - libnvptxcompiler-dev_linux-64=13.0.88=ha770c72_0
  - libstdcxx=16.2.0=h934c35e_7

