# The 120 SRSD problems of Matsubara, Chiba, Igarashi and Ushiku (2024, MIT licence): Feynman's
# laws with physical constants and realistic ranges. The values of III.15.12 are rounding noise.
problems:
  - name: srsd-I.12.1
    formula: x0*x1
    variables:
      x0: {log: [0.01, 1]}
      x1: {log: [0.01, 1]}
  - name: srsd-I.12.4
    formula: x0*x1/(4*pi*8.854e-12*x1**3)
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10]}
  - name: srsd-I.12.5
    formula: x0*x1
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10], signed: true}
  - name: srsd-I.14.3
    formula: 9.80665*x0*x1
    variables:
      x0: {log: [0.01, 1]}
      x1: {log: [0.01, 1], signed: true}
  - name: srsd-I.14.4
    formula: 1/2*x0*x1**2
    variables:
      x0: {log: [100, 10000]}
      x1: {log: [0.01, 1], signed: true}
  - name: srsd-I.18.12
    formula: x0*x1*sin(x2)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10]}
      x2: [0, 6.283185307179586]
  - name: srsd-I.18.16
    formula: x0*x1*x2*sin(x3)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10]}
      x2: {log: [0.1, 10]}
      x3: [0, 6.283185307179586]
  - name: srsd-I.25.13
    formula: x0/x1
    variables:
      x0: {log: [1.0e-5, 0.001], signed: true}
      x1: {log: [1.0e-5, 0.001]}
  - name: srsd-I.26.2
    formula: sin(x0)/sin(x1)
    variables:
      x0: [0, 1.5707963267948966]
      x1: [0, 1.5707963267948966]
  - name: srsd-I.27.6
    formula: 1/(1/x0 + x1/x2)
    variables:
      x0: {log: [0.001, 0.1]}
      x1: {log: [0.1, 10]}
      x2: {log: [0.001, 0.1]}
  - name: srsd-I.30.5
    formula: x0/(x1*sin(x2))
    variables:
      x0: {log: [10.0e-12, 1.0e-9]}
      x1: {integers: [1, 99]}
      x2: [0, 1.5707963267948966]
  - name: srsd-I.43.16
    formula: x0*x1*x2/x3
    variables:
      x0: {log: [1.0e-6, 1.0e-4], signed: true}
      x1: {log: [10.0e-12, 1.0e-9], signed: true}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [0.001, 0.1]}
  - name: srsd-I.47.23
    formula: sqrt(x0*x1/x2)
    variables:
      x0: [1, 2]
      x1: [5.0e-6, 1.5e-5]
      x2: [1, 2]
  - name: srsd-II.2.42
    formula: x0*(x1 - x2)*x3/x4
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [10, 1000]}
      x2: {log: [10, 1000]}
      x3: {log: [1.0e-4, 0.01]}
      x4: {log: [0.01, 1]}
  - name: srsd-II.3.24
    formula: x0/(4*pi*x1**2)
    variables:
      x0: {log: [1, 100], signed: true}
      x1: {log: [0.01, 1]}
  - name: srsd-II.4.23
    formula: x0/(4*pi*8.854e-12*x1)
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [0.01, 1]}
  - name: srsd-II.8.31
    formula: 8.854e-12*x0**2/2
    variables:
      x0: {log: [10, 1000]}
  - name: srsd-II.10.9
    formula: x0/8.854e-12*1/(1 + x1)
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [1, 100]}
  - name: srsd-II.13.17
    formula: 1/(4*pi*8.854e-12*299792458.0**2)*2*x0/x1
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [0.001, 0.1]}
  - name: srsd-II.15.4
    formula: -x0*x1*cos(x2)
    variables:
      x0: {log: [1.0e-25, 1.0e-23], signed: true}
      x1: {log: [0.001, 0.1], signed: true}
      x2: [0, 6.283185307179586]
  - name: srsd-II.15.5
    formula: -x0*x1*cos(x2)
    variables:
      x0: {log: [1.0e-22, 10.0e-21], signed: true}
      x1: {log: [10, 1000], signed: true}
      x2: [0, 6.283185307179586]
  - name: srsd-II.27.16
    formula: 8.854e-12*299792458.0*x0**2
    variables:
      x0: {log: [0.1, 10]}
  - name: srsd-II.27.18
    formula: 8.854e-12*x0**2
    variables:
      x0: {log: [0.1, 10]}
  - name: srsd-II.34.11
    formula: x0*x1*x2/(2*x3)
    variables:
      x0: [-1, 1]
      x1: {log: [10.0e-12, 1.0e-9], signed: true}
      x2: {log: [1.0e-9, 1.0e-7], signed: true}
      x3: {log: [1.0e-30, 1.0e-28]}
  - name: srsd-II.34.29b
    formula: x0*9.2740100783e-24*x1*x2/(6.626e-34/(2*pi))
    variables:
      x0: [-1, 1]
      x1: {log: [0.001, 0.1], signed: true}
      x2: {log: [1.0e-26, 1.0e-22], signed: true}
  - name: srsd-II.38.3
    formula: x0*x1*x2/x3
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [1.0e-4, 0.01]}
      x2: {log: [0.001, 0.1], signed: true}
      x3: {log: [0.01, 1]}
  - name: srsd-II.38.14
    formula: x0/(2*(1 + x1))
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.01, 1]}
  - name: srsd-III.7.38
    formula: 2*x0*x1/(6.626e-34/(2*pi))
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [0.001, 0.1], signed: true}
  - name: srsd-III.12.43
    formula: x0*(6.626e-34/(2*pi))
    variables:
      x0: {integers: [1, 99]}
  - name: srsd-III.15.27
    formula: 2*pi*x0/(x1*x2)
    variables:
      x0: {integers: [1, 99], signed: true}
      x1: {integers: [1, 99]}
      x2: {log: [1.0e-10, 1.0e-8]}
  - name: srsd-I.8.14
    formula: sqrt((x0 - x1)**2 + (x2 - x3)**2)
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [0.1, 10], signed: true}
  - name: srsd-I.10.7
    formula: x0/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [1.0e+5, 1.0e+8]}
  - name: srsd-I.11.19
    formula: x0*x1 + x2*x3 + x4*x5
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [0.1, 10], signed: true}
      x4: {log: [0.1, 10], signed: true}
      x5: {log: [0.1, 10], signed: true}
  - name: srsd-I.12.2
    formula: x0*x1*x2/(4*pi*8.854e-12*x2**3)
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10]}
  - name: srsd-I.12.11
    formula: x0*(x1 + x2*x3*sin(x4))
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10]}
      x2: {log: [0.1, 10]}
      x3: {log: [0.1, 10]}
      x4: [0, 1.5707963267948966]
  - name: srsd-I.13.4
    formula: 1/2*x0*(x1**2 + x2**2 + x3**2)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [0.1, 10], signed: true}
  - name: srsd-I.13.12
    formula: 6.6743e-11*x0*x1*(1/x2 - 1/x3)
    variables:
      x0: {log: [0.01, 1]}
      x1: {log: [0.01, 1]}
      x2: {log: [0.01, 1]}
      x3: {log: [0.01, 1]}
  - name: srsd-I.15.10
    formula: x0*x1/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [0.01, 1]}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
  - name: srsd-I.16.6
    formula: (x0 + x1)/(1 + x0*x1/299792458.0**2)
    variables:
      x0: {log: [1.0e+6, 1.0e+8], signed: true}
      x1: {log: [1.0e+6, 1.0e+8], signed: true}
  - name: srsd-I.18.4
    formula: (x0*x1 + x2*x3)/(x0 + x2)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10]}
      x3: {log: [0.1, 10], signed: true}
  - name: srsd-I.24.6
    formula: 1/2*x0*(x1**2 + x2**2)*1/2*x3**2
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [0.1, 10], signed: true}
  - name: srsd-I.29.4
    formula: x0/299792458.0
    variables:
      x0: {log: [1.0e+9, 1.0e+11]}
  - name: srsd-I.32.5
    formula: x0**2*x1**2/(6*pi*8.854e-12*299792458.0**3)
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [1.0e+5, 1.0e+7]}
  - name: srsd-I.34.8
    formula: x0*x1*x2/x3
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
      x2: {log: [10, 1000], signed: true}
      x3: {log: [1.0e+9, 1.0e+11], signed: true}
  - name: srsd-I.34.10
    formula: x0/(1 - x1/299792458.0)
    variables:
      x0: {log: [1.0e+9, 1.0e+11]}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
  - name: srsd-I.34.27
    formula: 6.626e-34/(2*pi)*x0
    variables:
      x0: {log: [1.0e+9, 1.0e+11]}
  - name: srsd-I.38.12
    formula: 4*pi*8.854e-12*(6.626e-34/(2*pi))**2/(x0*x1**2)
    variables:
      x0: {log: [1.0e-28, 1.0e-26]}
      x1: {log: [10.0e-12, 1.0e-9]}
  - name: srsd-I.39.10
    formula: 3/2*x0*x1
    variables:
      x0: {log: [10000, 1.0e+6]}
      x1: {log: [1.0e-5, 0.001]}
  - name: srsd-I.39.11
    formula: 1/(x0 - 1)*x1*x2
    variables:
      x0: [1, 2]
      x1: {log: [10000, 1.0e+6]}
      x2: {log: [1.0e-5, 0.001]}
  - name: srsd-I.43.31
    formula: x0*1.380649e-23*x1
    variables:
      x0: {log: [1.0e+13, 1.0e+15]}
      x1: {log: [10, 1000]}
  - name: srsd-I.43.43
    formula: 1/(x0 - 1)*1.380649e-23*x1/x2
    variables:
      x0: [1, 2]
      x1: {log: [100, 10000]}
      x2: {log: [10.0e-22, 1.0e-19]}
  - name: srsd-I.48.2
    formula: x0*299792458.0**2/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [10.0e-30, 1.0e-27]}
      x1: {log: [1.0e+6, 1.0e+8]}
  - name: srsd-II.6.11
    formula: 1/(4*pi*8.854e-12)*x0*cos(x1)/x2**2
    variables:
      x0: {log: [1.0e-22, 10.0e-21], signed: true}
      x1: [0, 6.283185307179586]
      x2: {log: [1.0e-10, 1.0e-8]}
  - name: srsd-II.8.7
    formula: 3/5*x0**2/(4*pi*8.854e-12*x1)
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e-12, 1.0e-10]}
  - name: srsd-II.11.3
    formula: x0*x1/(x2*(x3**2 - x4**2))
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e-9, 1.0e-7]}
      x2: {log: [1.0e-28, 1.0e-26]}
      x3: {log: [1.0e+9, 1.0e+11], signed: true}
      x4: {log: [1.0e+9, 1.0e+11], signed: true}
  - name: srsd-II.21.32
    formula: x0/(4*pi*8.854e-12*x1*(1 - x2/299792458.0))
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [1, 100]}
      x2: {log: [1.0e+6, 1.0e+8]}
  - name: srsd-II.34.2
    formula: x0*x1*x2/2
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
      x2: {log: [10.0e-12, 1.0e-9]}
  - name: srsd-II.34.2a
    formula: x0*x1/(2*pi*x2)
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
      x2: {log: [10.0e-12, 1.0e-9]}
  - name: srsd-II.34.29a
    formula: x0*6.626e-34/(4*pi*x1)
    variables:
      x0: {log: [10.0e-12, 1.0e-9], signed: true}
      x1: {log: [1.0e-30, 1.0e-28]}
  - name: srsd-II.37.1
    formula: x0*(1 + x1)*x2
    variables:
      x0: {log: [1.0e-25, 1.0e-23], signed: true}
      x1: {log: [10000, 1.0e+6], signed: true}
      x2: {log: [0.001, 0.1], signed: true}
  - name: srsd-III.4.32
    formula: 1/(exp(6.626e-34/(2*pi)*x0/(1.380649e-23*x1)) - 1)
    variables:
      x0: {log: [1.0e+8, 1.0e+10]}
      x1: {log: [10, 1000]}
  - name: srsd-III.8.54
    formula: sin(x0*x1/(6.626e-34/(2*pi)))**2
    variables:
      x0: {log: [1.0e-18, 1.0e-16], signed: true}
      x1: {log: [1.0e-18, 1.0e-16]}
  - name: srsd-III.13.18
    formula: 2*x0*x1**2*x2/(6.626e-34/(2*pi))
    variables:
      x0: {log: [1.0e-18, 1.0e-16], signed: true}
      x1: {log: [1.0e-10, 1.0e-8]}
      x2: {log: [0.1, 10]}
  - name: srsd-III.14.14
    formula: x0*(exp(x1*x2/(1.380649e-23*x3)) - 1)
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [1.0e-22, 10.0e-21]}
      x2: {log: [0.1, 10], signed: true}
      x3: {log: [10, 1000]}
  - name: srsd-III.15.12
    formula: 2*x0*(1 - cos(x1*x2))
    variables:
      x0: {log: [1.0e-18, 1.0e-16]}
      x1: {log: [0.1, 10]}
      x2: {log: [1.0e-10, 1.0e-8]}
  - name: srsd-III.15.14
    formula: (6.626e-34/(2*pi))**2/(2*x0*x1**2)
    variables:
      x0: {log: [1.0e-18, 1.0e-16]}
      x1: {log: [1.0e-10, 1.0e-8]}
  - name: srsd-III.17.37
    formula: x0*(1 + x1*cos(x2))
    variables:
      x0: {log: [1.0e-18, 1.0e-16]}
      x1: {log: [1.0e-18, 1.0e-16], signed: true}
      x2: [0, 6.283185307179586]
  - name: srsd-III.19.51
    formula: -x0*x1**4/(2*(4*pi*8.854e-12)**2*(6.626e-34/(2*pi))**2)*(1/x2**2)
    variables:
      x0: {log: [1.0e-30, 1.0e-28]}
      x1: {log: [10.0e-12, 1.0e-9], signed: true}
      x2: {integers: [1, 99]}
  - name: srsd-bonus.8
    formula: x0/(1 + x0/(9.10938356e-31*299792458.0**2)*(1 - cos(x1)))
    variables:
      x0: {log: [10.0e-25, 1.0e-22]}
      x1: [-3.141592653589793, 3.141592653589793]
  - name: srsd-bonus.18
    formula: 3/(8*pi*6.6743e-11)*(299792458.0**2*x0/x1**2 + x2**2)
    variables:
      x0: {log: [10, 1000], signed: true}
      x1: {log: [1.0e+8, 1.0e+10]}
      x2: {log: [1, 100], signed: true}
  - name: srsd-I.6.20
    formula: exp(-(x0/x1)**2/2)/(sqrt(2*pi)*x1)
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10]}
  - name: srsd-I.6.20a
    formula: exp(-x0**2/2)/sqrt(2*pi)
    variables:
      x0: {log: [0.1, 10], signed: true}
  - name: srsd-I.6.20b
    formula: exp(-((x0 - x1)/x2)**2/2)/(sqrt(2*pi)*x2)
    variables:
      x0: {log: [0.1, 10], signed: true}
      x1: {log: [0.1, 10], signed: true}
      x2: {log: [0.1, 10]}
  - name: srsd-I.9.18
    formula: 6.6743e-11*x0*x1/((x2 - x3)**2 + (x4 - x5)**2 + (x6 - x7)**2)
    variables:
      x0: {log: [1, 1000]}
      x1: {log: [1, 1000]}
      x2: {log: [1, 10], signed: true}
      x3: {log: [1, 10], signed: true}
      x4: {log: [1, 10], signed: true}
      x5: {log: [1, 10], signed: true}
      x6: {log: [1, 10], signed: true}
      x7: {log: [1, 10], signed: true}
  - name: srsd-I.15.3t
    formula: (x0 - x1*x2/299792458.0**2)/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [1.0e-6, 1.0e-4]}
      x1: {log: [1.0e+5, 1.0e+7], signed: true}
      x2: {log: [1, 100], signed: true}
  - name: srsd-I.15.3x
    formula: (x0 - x1*x2)/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [1, 100], signed: true}
      x1: {log: [1.0e+6, 1.0e+8], signed: true}
      x2: {log: [1.0e-6, 1.0e-4]}
  - name: srsd-I.29.16
    formula: sqrt(x0**2 + x1**2 + 2*x0*x1*cos(x2 - x3))
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [0.1, 10]}
      x2: [0, 6.283185307179586]
      x3: [0, 6.283185307179586]
  - name: srsd-I.30.3
    formula: x0*sin(x1*x2/2)**2/sin(x2/2)**2
    variables:
      x0: {log: [10, 1000]}
      x1: {integers: [10, 999]}
      x2: [-6.283185307179586, 6.283185307179586]
  - name: srsd-I.32.17
    formula: 1/2*8.854e-12*299792458.0*x0**2*(8*pi*x1**2/3)*(x2**4/(x2**2 - x3**2)**2)
    variables:
      x0: {log: [10, 1000], signed: true}
      x1: {log: [0.01, 1]}
      x2: {log: [1.0e+9, 1.0e+11], signed: true}
      x3: {log: [1.0e+9, 1.0e+11], signed: true}
  - name: srsd-I.34.14
    formula: (1 + x0/x1)/sqrt(1 - x0**2/x1**2)*x1
    variables:
      x0: {log: [1.0e+6, 1.0e+8], signed: true}
      x1: {log: [1.0e+9, 1.0e+11]}
  - name: srsd-I.37.4
    formula: x0 + x1 + 2*sqrt(x0*x1)*cos(x2)
    variables:
      x0: {log: [0.001, 0.1]}
      x1: {log: [0.001, 0.1]}
      x2: [0, 6.283185307179586]
  - name: srsd-I.39.22
    formula: x0*1.380649e-23*x1/x2
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [10, 1000]}
      x2: {log: [1.0e-5, 0.001]}
  - name: srsd-I.40.1
    formula: x0*exp(-x1*9.80665*x2/(1.380649e-23*x3))
    variables:
      x0: {log: [1.0e+25, 1.0e+27]}
      x1: {log: [10.0e-25, 1.0e-22]}
      x2: {log: [0.01, 1], signed: true}
      x3: {log: [10, 1000]}
  - name: srsd-I.41.16
    formula: 6.626e-34/(2*pi)*x0**3/(pi**2*299792458.0**2*(exp(6.626e-34/(2*pi)*x0/(1.380649e-23*x1)) - 1))
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [10, 1000]}
  - name: srsd-I.44.4
    formula: x0*1.380649e-23*x1*log(x2/x3)
    variables:
      x0: {log: [1.0e+25, 1.0e+27]}
      x1: {log: [10, 1000]}
      x2: {log: [1.0e-5, 0.001]}
      x3: {log: [1.0e-5, 0.001]}
  - name: srsd-I.50.26
    formula: x0*(cos(x1*x2) + x3*cos(x1*x2)**2)
    variables:
      x0: {log: [0.1, 10]}
      x1: {log: [10, 1000], signed: true}
      x2: {log: [0.001, 0.1]}
      x3: {log: [0.001, 0.1], signed: true}
  - name: srsd-II.6.15a
    formula: x0/(4*pi*8.854e-12)*3*x1/x2**5*sqrt(x3**2 + x4**2)
    variables:
      x0: {log: [1.0e-22, 10.0e-21], signed: true}
      x1: {log: [1.0e-10, 1.0e-8], signed: true}
      x2: {log: [1.0e-10, 1.0e-8]}
      x3: {log: [1.0e-10, 1.0e-8], signed: true}
      x4: {log: [1.0e-10, 1.0e-8], signed: true}
  - name: srsd-II.6.15b
    formula: x0/(4*pi*8.854e-12)*3*cos(x1)*sin(x1)/x2**3
    variables:
      x0: {log: [1.0e-22, 10.0e-21], signed: true}
      x1: [0, 3.141592653589793]
      x2: {log: [1.0e-10, 1.0e-8]}
  - name: srsd-II.11.17
    formula: x0*(1 + x1*x2*cos(x3)/(1.380649e-23*x4))
    variables:
      x0: {log: [1.0e+27, 10.0e+28]}
      x1: {log: [1.0e-22, 10.0e-21], signed: true}
      x2: {log: [10, 1000], signed: true}
      x3: [0, 6.283185307179586]
      x4: {log: [10, 1000]}
  - name: srsd-II.11.20
    formula: x0*x1**2*x2/(3*1.380649e-23*x3)
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e-22, 10.0e-21], signed: true}
      x2: {log: [10, 1000], signed: true}
      x3: {log: [10, 1000]}
  - name: srsd-II.11.27
    formula: x0*x1/(1 - x0*x1/3)*8.854e-12*x2
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e-33, 1.0e-31]}
      x2: {log: [10, 1000]}
  - name: srsd-II.11.28
    formula: 1 + x0*x1/(1 - x0*x1/3)
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e-33, 1.0e-31]}
  - name: srsd-II.13.23
    formula: x0/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [1.0e+27, 10.0e+28]}
      x1: {log: [1.0e+6, 1.0e+8]}
  - name: srsd-II.13.34
    formula: x0*x1/sqrt(1 - x1**2/299792458.0**2)
    variables:
      x0: {log: [1.0e+27, 10.0e+28]}
      x1: {log: [1.0e+6, 1.0e+8]}
  - name: srsd-II.24.17
    formula: sqrt(x0**2/299792458.0**2 - pi**2/x1**2)
    variables:
      x0: {log: [1.0e+9, 1.0e+11], signed: true}
      x1: {log: [0.001, 0.1]}
    redraw: true
  - name: srsd-II.35.18
    formula: x0/(exp(x1*x2/(1.380649e-23*x3)) + exp(-x1*x2/(1.380649e-23*x3)))
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e-25, 1.0e-23]}
      x2: {log: [0.001, 0.1]}
      x3: {log: [10, 1000]}
  - name: srsd-II.35.21
    formula: x0*x1*tanh(x1*x2/(1.380649e-23*x3))
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e-25, 1.0e-23]}
      x2: {log: [0.001, 0.1]}
      x3: {log: [10, 1000]}
  - name: srsd-II.36.38
    formula: x0*x1/(1.380649e-23*x2) + x0*x3/(8.854e-12*299792458.0**2*1.380649e-23*x2)*x4
    variables:
      x0: {log: [1.0e-25, 1.0e-23], signed: true}
      x1: {log: [0.001, 0.1], signed: true}
      x2: {log: [10, 1000]}
      x3: [0, 1]
      x4: {log: [10.0e+22, 1.0e+25]}
  - name: srsd-III.4.33
    formula: 6.626e-34/(2*pi)*x0/(exp(6.626e-34/(2*pi)*x0/(1.380649e-23*x1)) - 1)
    variables:
      x0: {log: [1.0e+8, 1.0e+10]}
      x1: {log: [10, 1000]}
  - name: srsd-III.9.52
    formula: (x0*x1*x2/(6.626e-34/(2*pi)))**2*sin((x3 - x4)*x2/2)**2/((x3 - x4)*x2/2)**2
    variables:
      x0: {log: [1.0e-22, 10.0e-21], signed: true}
      x1: {log: [10, 1000], signed: true}
      x2: {log: [1.0e-18, 1.0e-16]}
      x3: {log: [1.0e+8, 1.0e+10]}
      x4: {log: [1.0e+8, 1.0e+10]}
  - name: srsd-III.10.19
    formula: x0*sqrt(x1**2 + x2**2 + x3**2)
    variables:
      x0: {log: [1.0e-25, 1.0e-23], signed: true}
      x1: {log: [0.001, 0.1], signed: true}
      x2: {log: [0.001, 0.1], signed: true}
      x3: {log: [0.001, 0.1], signed: true}
  - name: srsd-III.21.20
    formula: -x0*x1*x2/x3
    variables:
      x0: {log: [-1.0e-27, -10.0e-30]}
      x1: {log: [-1.0e-9, -10.0e-12]}
      x2: {log: [0.001, 0.1], signed: true}
      x3: {log: [1.0e-30, 1.0e-28]}
  - name: srsd-bonus.1
    formula: (x0*x1*0.0072973525693*1.054571817e-34*299792458.0/(4*x2*sin(x3/2)**2))**2
    variables:
      x0: {integers: [1, 9]}
      x1: {integers: [1, 9]}
      x2: {log: [1.0e-18, 1.0e-16]}
      x3: [0, 6.283185307179586]
  - name: srsd-bonus.2
    formula: x0*x1/x2**2*(1 + sqrt(1 + 2*x3*x2**2/(x0*x1**2))*cos(x4 - x5))
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e+9, 1.0e+11]}
      x2: {log: [1.0e+8, 1.0e+10]}
      x3: {log: [1.0e+25, 1.0e+27]}
      x4: [0, 6.283185307179586]
      x5: [0, 6.283185307179586]
  - name: srsd-bonus.3
    formula: x0*(1 - x1**2)/(1 + x1*cos(x2 - x3))
    variables:
      x0: {log: [1.0e+8, 1.0e+10]}
      x1: [0, 1]
      x2: [0, 6.283185307179586]
      x3: [0, 6.283185307179586]
  - name: srsd-bonus.4
    formula: sqrt(2/x0*(x1 - x2 - x3**2/(2*x0*x4**2)))
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [1.0e+25, 1.0e+27]}
      x2: {log: [1.0e+25, 1.0e+27]}
      x3: {log: [1.0e+8, 1.0e+10], signed: true}
      x4: {log: [1.0e+8, 1.0e+10]}
    redraw: true
  - name: srsd-bonus.5
    formula: 2*pi*x0**(3/2)/sqrt(6.6743e-11*(x1 + x2))
    variables:
      x0: {log: [1.0e+8, 1.0e+10]}
      x1: {log: [10.0e+22, 1.0e+25]}
      x2: {log: [10.0e+22, 1.0e+25]}
  - name: srsd-bonus.6
    formula: sqrt(1 + 2*x0*x1*x2**2/(x3*(x4*x5*x6**2)**2))
    variables:
      x0: {log: [1.0e-18, 1.0e-16], signed: true}
      x1: {log: [1.0e-18, 1.0e-16]}
      x2: {log: [1.0e-10, 1.0e-8]}
      x3: {log: [1.0e-30, 1.0e-28]}
      x4: {integers: [1, 9]}
      x5: {integers: [1, 9]}
      x6: {log: [10.0e-12, 1.0e-9], signed: true}
    redraw: true
  - name: srsd-bonus.7
    formula: sqrt(8*pi*6.6743e-11*x0/3 - x1*299792458.0**2/x2**2)
    variables:
      x0: {log: [1.0e-28, 1.0e-26]}
      x1: {integers: [-1, 1]}
      x2: {log: [1.0e+25, 1.0e+27]}
    redraw: true
  - name: srsd-bonus.9
    formula: -32/5*6.6743e-11**4/299792458.0**5*(x0*x1)**2*(x0 + x1)/x2**5
    variables:
      x0: {log: [10.0e+22, 1.0e+25]}
      x1: {log: [10.0e+22, 1.0e+25]}
      x2: {log: [1.0e+8, 1.0e+10]}
  - name: srsd-bonus.10
    formula: (cos(x0) - x1/299792458.0)/(1 - x1/299792458.0*cos(x0))
    variables:
      x0: [0, 3.141592653589793]
      x1: {log: [1.0e+6, 1.0e+8], signed: true}
  - name: srsd-bonus.11
    formula: x0*(sin(x1/2)*sin(x2*x3/2)/(x1/2*sin(x3/2)))**2
    variables:
      x0: {log: [0.001, 0.1]}
      x1: {log: [10.0e-12, 1.0e-9]}
      x2: {integers: [1, 99]}
      x3: {log: [10.0e-12, 1.0e-9]}
  - name: srsd-bonus.12
    formula: x0/(4*pi*x1*x2**2)*(4*pi*x1*x3*x4 - x0*x4*x2**3/(x2**2 - x4**2)**2)
    variables:
      x0: {log: [0.001, 0.1], signed: true}
      x1: {log: [1.0e-12, 1.0e-10]}
      x2: {log: [0.01, 1]}
      x3: {log: [0.1, 10], signed: true}
      x4: {log: [0.01, 1]}
  - name: srsd-bonus.13
    formula: 1/(4*pi*8.854e-12)*x1/sqrt(x2**2 + x3**2 - 2*x2*x3*cos(x4))
    variables:
      x0: {log: [1.0e-12, 1.0e-10]}
      x1: {log: [0.001, 0.1], signed: true}
      x2: {log: [0.01, 1]}
      x3: {log: [0.01, 1]}
      x4: [0, 3.141592653589793]
  - name: srsd-bonus.14
    formula: x0*cos(x1)*(-x2 + x3**3/x2**2*(x4 - 1)/(x4 + 2))
    variables:
      x0: {log: [10, 1000], signed: true}
      x1: [0, 3.141592653589793]
      x2: {log: [0.01, 1]}
      x3: {log: [0.01, 1]}
      x4: {log: [0.1, 10]}
  - name: srsd-bonus.15
    formula: sqrt(1 - x0**2/299792458.0**2)*x1/(1 + x0/299792458.0*cos(x2))
    variables:
      x0: {log: [1.0e+5, 1.0e+7]}
      x1: {log: [1.0e+9, 1.0e+11]}
      x2: [0, 6.283185307179586]
  - name: srsd-bonus.16
    formula: sqrt((x0 - x1*x2)**2*299792458.0**2 + x3**2*299792458.0**4) + x1*x4
    variables:
      x0: {log: [1.0e-9, 1.0e-7], signed: true}
      x1: {log: [10.0e-12, 1.0e-9], signed: true}
      x2: {log: [10, 1000], signed: true}
      x3: {log: [1.0e-30, 1.0e-28]}
      x4: {log: [0.1, 10], signed: true}
  - name: srsd-bonus.17
    formula: 1/(2*x0)*(x1**2 + x0**2*x2**2*x3**2*(1 + x4*x3/x5))
    variables:
      x0: {log: [1.0e-30, 1.0e-28]}
      x1: {log: [1.0e-9, 1.0e-7], signed: true}
      x2: {log: [1.0e+9, 1.0e+11], signed: true}
      x3: {log: [10.0e-12, 1.0e-9], signed: true}
      x4: {log: [0.1, 10], signed: true}
      x5: {log: [10.0e-12, 1.0e-9]}
  - name: srsd-bonus.19
    formula: -1/(8*pi*6.6743e-11)*(299792458.0**4*x0/x1**2 + x2**2*299792458.0**2*(1 - 2*x3))
    variables:
      x0: {log: [10, 1000], signed: true}
      x1: {log: [1.0e+8, 1.0e+10]}
      x2: {log: [1, 100]}
      x3: [-10, 10]
  - name: srsd-bonus.20
    formula: 1/(4*pi)*0.0072973525693**2*6.626e-34**2/(9.10938356e-31**2*299792458.0**2)*(x0/x1)**2*(x0/x1 + x1/x0 - sin(x2)**2)
    variables:
      x0: {log: [1.0e+9, 1.0e+11]}
      x1: {log: [1.0e+9, 1.0e+11]}
      x2: [0, 6.283185307179586]
