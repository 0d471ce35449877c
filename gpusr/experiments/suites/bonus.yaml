# The 20 harder problems of Udrescu and Tegmark (2020).
problems:
  - name: bonus-1
    formula: (x0*x1*x2*x3*x4/(4*x5*sin(x6/2)**2))**2
    variables: {x0: [1, 2], x1: [1, 2], x2: [1, 2], x3: [1, 2], x4: [1, 2], x5: [1, 3], x6: [1, 3]}
  - name: bonus-2
    formula: x0*x1/x2**2*(1 + sqrt(1 + 2*x3*x2**2/(x0*x1**2))*cos(x4 - x5))
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 3], x3: [1, 3], x4: [0, 6], x5: [0, 6]}
  - name: bonus-3
    formula: x0*(1 - x1**2)/(1 + x1*cos(x2 - x3))
    variables: {x0: [1, 3], x1: [2, 4], x2: [4, 5], x3: [4, 5]}
  - name: bonus-4
    formula: sqrt(2/x0*(x1 - x2 - x3**2/(2*x0*x4**2)))
    variables: {x0: [1, 3], x1: [8, 12], x2: [1, 3], x3: [1, 3], x4: [1, 3]}
  - name: bonus-5
    formula: 2*pi*x0**(3/2)/sqrt(x1*(x2 + x3))
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 3], x3: [1, 3]}
  - name: bonus-6
    formula: sqrt(1 + 2*x0**2*x6*x1**2/(x2*(x3*x4*x5**2)**2))
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 3], x3: [1, 3], x4: [1, 3], x5: [1, 3], x6: [1, 3]}
  - name: bonus-7
    formula: sqrt(8*pi*x0*x1/3 - x2*x3**2/x4**2)
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 2], x3: [1, 2], x4: [1, 3]}
  - name: bonus-8
    formula: x0/(1 + x0/(x1*x2**2)*(1 - cos(x3)))
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 3], x3: [1, 3]}
  - name: bonus-9
    formula: -32/5*x0**4/x1**5*(x2*x3)**2*(x2 + x3)/x4**5
    variables: {x0: [1, 2], x1: [1, 2], x2: [1, 5], x3: [1, 5], x4: [1, 2]}
  - name: bonus-10
    formula: acos((cos(x2) - x1/x0)/(1 - x1/x0*cos(x2)))
    variables: {x0: [4, 6], x1: [1, 3], x2: [1, 3]}
  - name: bonus-11
    formula: x0*(sin(x1/2)*sin(x3*x2/2)/(x1/2*sin(x2/2)))**2
    variables: {x0: [1, 3], x1: [1, 3], x2: [1, 3], x3: [1, 2]}
  - name: bonus-12
    formula: x0/(4*pi*x4*x1**2)*(4*pi*x4*x2*x3 - x0*x3*x1**3/(x1**2 - x3**2)**2)
    variables: {x0: [1, 5], x1: [1, 3], x2: [1, 5], x3: [4, 6], x4: [1, 5]}
  - name: bonus-13
    formula: 1/(4*pi*x4)*x0/sqrt(x1**2 + x2**2 - 2*x1*x2*cos(x3))
    variables: {x0: [1, 5], x1: [1, 3], x2: [4, 6], x3: [0, 6], x4: [1, 5]}
  - name: bonus-14
    formula: x0*cos(x1)*(-x2 + x3**3/x2**2*(x4 - 1)/(x4 + 2))
    variables: {x0: [1, 5], x1: [0, 6], x2: [1, 5], x3: [1, 5], x4: [1, 5]}
  - name: bonus-15
    formula: sqrt(1 - x1**2/x0**2)*x2/(1 + x1/x0*cos(x3))
    variables: {x0: [5, 20], x1: [1, 3], x2: [1, 5], x3: [0, 6]}
  - name: bonus-16
    formula: sqrt((x2 - x3*x4)**2*x1**2 + x0**2*x1**4) + x3*x5
    variables: {x0: [1, 5], x1: [1, 5], x2: [1, 5], x3: [1, 5], x4: [1, 5], x5: [1, 5]}
  - name: bonus-17
    formula: 1/(2*x0)*(x2**2 + x0**2*x1**2*x4**2*(1 + x5*x4/x3))
    variables: {x0: [1, 5], x1: [1, 5], x2: [1, 5], x3: [1, 5], x4: [1, 5], x5: [1, 5]}
  - name: bonus-18
    formula: 3/(8*pi*x0)*(x4**2*x1/x2**2 + x3**2)
    variables: {x0: [1, 5], x1: [1, 5], x2: [1, 5], x3: [1, 5], x4: [1, 5]}
  - name: bonus-19
    formula: -1/(8*pi*x0)*(x5**4*x1/x2**2 + x3**2*x5**2*(1 - 2*x4))
    variables: {x0: [1, 5], x1: [1, 5], x2: [1, 5], x3: [1, 5], x4: [1, 5], x5: [1, 5]}
  - name: bonus-20
    formula: 1/(4*pi)*x2**2*x3**2/(x4**2*x5**2)*(x1/x0)**2*(x1/x0 + x0/x1 - sin(x6)**2)
    variables: {x0: [1, 5], x1: [1, 5], x2: [1, 5], x3: [1, 5], x4: [1, 5], x5: [1, 5], x6: [0, 6]}
