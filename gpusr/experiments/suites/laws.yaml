# Twenty laws from outside the Feynman Lectures, with the constants and ranges met in practice.
problems:
  - name: laws-arrhenius
    formula: 4.1e9*exp(-9021.5/T)
    variables: {T: [280, 420]}
  - name: laws-antoine
    formula: exp(18.3036 - 3816.44/(T - 46.13))
    variables: {T: [284, 441]}
  - name: laws-van-der-waals
    formula: 8.314*T/(V - 4.267e-5) - 0.364/V**2
    variables: {T: [310, 600], V: [1.0e-4, 1.0e-3]}
  - name: laws-nernst
    formula: E0 - 8.617e-5*T/z*log(Q)
    variables: {E0: [0.1, 1.2], T: [273, 373], z: [1, 3], Q: [0.01, 100]}
  - name: laws-substrate-inhibition
    formula: 12.7*E*S/(0.83 + S + S**2/21.4)
    variables: {E: [0.1, 2], S: [0.05, 50]}
  - name: laws-hill
    formula: p**2.8/(26.6**2.8 + p**2.8)
    variables: {p: [1, 110]}
  - name: laws-logistic-growth
    formula: K/(1 + 37.5*exp(-0.31*t))
    variables: {K: [500, 20000], t: [0, 30]}
  - name: laws-gompertz-makeham
    formula: 5.0e-4 + 7.6e-5*exp(0.087*age)
    variables: {age: [20, 95]}
  - name: laws-body-surface
    formula: 0.007184*mass**0.425*height**0.725
    variables: {mass: [3, 150], height: [50, 205]}
  - name: laws-oral-dose
    formula: 0.034*dose*(exp(-0.17*t) - exp(-1.4*t))
    variables: {dose: [50, 1000], t: [0.1, 24]}
  - name: laws-hazen-williams
    formula: 10.67*L*Q**1.852/(C**1.852*d**4.8704)
    variables: {L: [10, 2000], Q: [0.005, 0.2], C: [80, 150], d: [0.1, 0.5]}
  - name: laws-ranz-marshall
    formula: 2 + 0.6*sqrt(Re)*Pr**0.33
    variables: {Re: [1, 200], Pr: [0.7, 250]}
  - name: laws-sutherland
    formula: 1.458e-6*T**1.5/(T + 110.4)
    variables: {T: [170, 1900]}
  - name: laws-wind-chill
    formula: 13.12 + 0.6215*T - 11.37*v**0.16 + 0.3965*T*v**0.16
    variables: {T: [-45, 10], v: [5, 90]}
  - name: laws-heat-loss
    formula: h*A*(T - 293.15) + 5.103e-8*A*T**4
    variables: {h: [2, 50], A: [0.01, 3], T: [300, 1000]}
  - name: laws-cycling-power
    formula: 0.196*v**3 + 0.049*m*v + 9.81*m*v*slope
    variables: {v: [2, 16], m: [55, 120], slope: [-0.03, 0.1]}
  - name: laws-lennard-jones
    formula: 6.6e-21*((3.4e-10/r)**12 - (3.4e-10/r)**6)
    variables: {r: [3.2e-10, 8.0e-10]}
  - name: laws-escape-velocity
    formula: sqrt(1.33486e-10*M/(R + altitude))
    variables: {M: [1.0e+23, 1.0e+25], R: [2.0e+6, 8.0e+6], altitude: [1.0e+5, 3.0e+7]}
  - name: laws-damped-ringing
    formula: A*exp(-230*t)*cos(1870*t + 0.4)
    variables: {A: [0.5, 12], t: [0, 0.012]}
  - name: laws-path-loss
    formula: 69.55 + 11.36*log(f) - 6.002*log(h) + (19.5 - 1.235*log(h))*log(d)
    variables: {f: [150, 1500], h: [30, 200], d: [1, 20]}
