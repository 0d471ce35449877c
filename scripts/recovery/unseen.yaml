# Laws of twelve fields, model-written without sight of gpusr. Never tune the search on them.
# Fluid mechanics
- name: unseen-swamee-jain-friction-factor
  formula: 1.325/log(rough/3.7 + 5.74/rey**0.9)**2
  variables: {rough: [0.00001, 0.005], rey: [5000, 500000]}
- name: unseen-schiller-naumann-drag-in-water
  formula: 0.00942*d*v*(1 + 0.15*(1000000*v*d)**0.687)
  variables: {d: [0.0002, 0.003], v: [0.01, 0.25]}
- name: unseen-venturi-meter-flow
  formula: 0.7697*d**2*sqrt(2*dp/(rho*(1 - (d/dpipe)**4)))
  variables: {d: [0.04, 0.075], dp: [2000, 60000], rho: [700, 1200], dpipe: [0.1, 0.15]}
- name: unseen-saint-venant-wantzel-nozzle-velocity
  formula: sqrt(2009*t0*(1 - (pe/p0)**0.2857))
  variables: {t0: [280, 900], pe: [50, 110], p0: [150, 1000]}
- name: unseen-hydraulic-jump-sequent-depth
  formula: 0.5*h*(sqrt(1 + 8*v**2/(9.81*h)) - 1)
  variables: {h: [0.1, 1], v: [4, 12]}
# Heat transfer
- name: unseen-churchill-chu-horizontal-cylinder
  formula: (0.6 + 0.387*ra**0.1667/(1 + (0.559/pr)**0.5625)**0.2963)**2
  variables: {ra: [1.0e+4, 1.0e+8], pr: [0.7, 10]}
- name: unseen-straight-fin-efficiency
  formula: tanh(length*sqrt(2*h/(k*t)))/(length*sqrt(2*h/(k*t)))
  variables: {length: [0.02, 0.1], h: [10, 150], k: [40, 400], t: [0.001, 0.004]}
- name: unseen-counterflow-exchanger-effectiveness
  formula: (1 - exp(-ntu*(1 - cr)))/(1 - cr*exp(-ntu*(1 - cr)))
  variables: {ntu: [0.25, 5], cr: [0.1, 0.95]}
- name: unseen-insulated-pipe-heat-loss
  formula: 2*pi*dt/(log(r2/r1)/k + 1/(h*r2))
  variables: {dt: [30, 200], r1: [0.015, 0.05], r2: [0.06, 0.12], k: [0.03, 0.1], h: [5, 25]}
- name: unseen-grey-parallel-plates-radiation
  formula: 5.67e-8*(t1**4 - t2**4)/(1/eps1 + 1/eps2 - 1)
  variables: {t1: [500, 900], t2: [280, 480], eps1: [0.1, 0.95], eps2: [0.1, 0.95]}
# Structural and mechanical engineering
- name: unseen-secant-formula-steel-column
  formula: stress*(1 + ecc/cos(0.5*slender*sqrt(stress/200000)))
  variables: {stress: [20, 100], ecc: [0.1, 1], slender: [40, 120]}
- name: unseen-lame-thick-cylinder-hoop-stress
  formula: p*(ro**2 + ri**2)/(ro**2 - ri**2)
  variables: {p: [10, 100], ro: [70, 120], ri: [25, 55]}
- name: unseen-reinforced-concrete-moment-capacity
  formula: area*fy*(d - 0.59*area*fy/(fc*b))
  variables: {area: [600, 3000], fy: [280, 520], d: [350, 700], fc: [20, 45], b: [250, 450]}
- name: unseen-wahl-spring-shear-stress
  formula: 8*force*c/(pi*d**2)*((4*c - 1)/(4*c - 4) + 0.615/c)
  variables: {force: [50, 400], c: [4, 12], d: [3, 8]}
- name: unseen-flat-belt-transmitted-power
  formula: (tension - m*v**2)*(1 - exp(-mu*theta))*v
  variables: {tension: [800, 2500], m: [0.2, 0.8], v: [5, 28], mu: [0.2, 0.5], theta: [2.2, 3.6]}
# Electronics
- name: unseen-mosfet-saturation-current
  formula: 0.5*k*(vgs - vth)**2*(1 + 0.04*vds)
  variables: {k: [0.5, 5], vgs: [1.2, 3.3], vth: [0.4, 1], vds: [3, 10]}
- name: unseen-microstrip-impedance-ipc
  formula: 87/sqrt(er + 1.41)*log(5.98*h/(0.8*w + t))
  variables: {er: [2.2, 10], h: [0.2, 0.8], w: [0.1, 0.4], t: [0.017, 0.07]}
- name: unseen-wheeler-air-coil-inductance
  formula: r**2*turns**2/(9*r + 10*length)
  variables: {r: [0.2, 1], turns: [10, 80], length: [0.8, 4]}
- name: unseen-boost-converter-with-winding-loss
  formula: vin*(1 - duty)/((1 - duty)**2 + rl/rload)
  variables: {vin: [3, 24], duty: [0.1, 0.85], rl: [0.05, 0.5], rload: [5, 50]}
- name: unseen-ntc-thermistor-divider
  formula: vcc/(1 + 10/rs*exp(b*(1/temp - 0.003354)))
  variables: {vcc: [3, 5], rs: [4.7, 22], b: [3000, 4500], temp: [263, 358]}
# Chemistry
- name: unseen-extended-debye-huckel
  formula: -0.509*z**2*sqrt(ionic)/(1 + 3.28*a*sqrt(ionic))
  variables: {z: [1, 3], ionic: [0.001, 0.1], a: [0.3, 0.9]}
- name: unseen-redlich-kwong-carbon-dioxide
  formula: 0.08314*temp/(v - 0.0297) - 64.6/(sqrt(temp)*v*(v + 0.0297))
  variables: {temp: [310, 600], v: [0.1, 1.5]}
- name: unseen-consecutive-reaction-intermediate
  formula: a0*k1/(k2 - k1)*(exp(-k1*t) - exp(-k2*t))
  variables: {a0: [0.1, 2], k1: [0.05, 0.3], k2: [0.4, 1.5], t: [0.2, 15]}
- name: unseen-weak-acid-ph
  formula: -0.4343*log(0.5*(sqrt(ka**2 + 4*ka*c) - ka))
  variables: {ka: [0.00001, 0.002], c: [0.001, 0.2]}
# Chemical engineering
- name: unseen-ergun-packed-bed-air
  formula: 0.0027*u*(1 - eps)**2/(eps**3*d**2) + 2.1*u**2*(1 - eps)/(eps**3*d)
  variables: {u: [0.1, 1.5], eps: [0.35, 0.55], d: [0.002, 0.01]}
- name: unseen-langmuir-hinshelwood-rate
  formula: k*pa*pb/(1 + 2.4*pa + 0.7*pb)**2
  variables: {k: [0.5, 5], pa: [0.1, 5], pb: [0.1, 5]}
- name: unseen-wakao-funazkri-mass-transfer
  formula: diffus/d*(2 + 1.1*rey**0.6*sc**0.333)
  variables: {diffus: [0.00001, 0.00003], d: [0.002, 0.01], rey: [5, 1000], sc: [0.6, 2.5]}
- name: unseen-kremser-unabsorbed-fraction
  formula: (a - 1)/(a**(stages + 1) - 1)
  variables: {a: [1.1, 2.2], stages: [2, 10]}
# Biology and physiology
- name: unseen-hill-oxygen-content-of-blood
  formula: 1.34*hb*po2**2.7/(po2**2.7 + p50**2.7) + 0.003*po2
  variables: {hb: [8, 18], po2: [15, 110], p50: [22, 32]}
- name: unseen-goldman-resting-potential
  formula: 26.7*log((ko + perm*nao)/(ki + perm*12))
  variables: {ko: [2.5, 8], perm: [0.01, 0.1], nao: [125, 155], ki: [120, 155]}
- name: unseen-alveolar-gas-equation
  formula: fio2*(patm - 47) - pco2*(fio2 + (1 - fio2)/rq)
  variables: {fio2: [0.21, 0.6], patm: [550, 770], pco2: [25, 60], rq: [0.7, 1]}
- name: unseen-pandolf-load-carriage
  formula: 1.5*w + 2*(w + load)*(load/w)**2 + (w + load)*(1.5*v**2 + 0.35*v*grade)
  variables: {w: [55, 100], load: [5, 40], v: [0.7, 1.8], grade: [0, 12]}
# Ecology
- name: unseen-von-bertalanffy-fish-weight
  formula: winf*(1 - exp(-k*(age - t0)))**3
  variables: {winf: [1, 10], k: [0.1, 0.5], age: [1, 12], t0: [-1, 0]}
- name: unseen-baranov-catch-equation
  formula: stock*f/(f + m)*(1 - exp(-(f + m)))
  variables: {stock: [1000, 10000], f: [0.05, 1.2], m: [0.1, 0.6]}
- name: unseen-jassby-platt-net-photosynthesis
  formula: pmax*tanh(alpha*light/pmax) - resp
  variables: {pmax: [2, 12], alpha: [0.01, 0.06], light: [10, 800], resp: [0.1, 1]}
- name: unseen-hassell-density-dependence
  formula: r*pop/(1 + a*pop)**b
  variables: {r: [1.5, 10], pop: [10, 500], a: [0.001, 0.02], b: [0.5, 2.5]}
# Earth science and hydrology
- name: unseen-manning-rectangular-channel
  formula: b*h*(b*h/(b + 2*h))**0.6667*sqrt(slope)/rough
  variables: {b: [2, 15], h: [0.3, 3], slope: [0.0002, 0.01], rough: [0.012, 0.045]}
- name: unseen-scs-curve-number-runoff
  formula: (rain - 0.2*(25400/cn - 254))**2/(rain + 0.8*(25400/cn - 254))
  variables: {rain: [35, 200], cn: [60, 95]}
- name: unseen-van-genuchten-water-retention
  formula: wr + (ws - wr)/(1 + (alpha*h)**shape)**(1 - 1/shape)
  variables: {wr: [0.03, 0.1], ws: [0.36, 0.5], alpha: [0.005, 0.08], h: [5, 500], shape: [1.2, 2.5]}
- name: unseen-tetens-vapour-pressure-deficit
  formula: 0.6108*exp(17.27*temp/(temp + 237.3))*(1 - rh/100)
  variables: {temp: [0, 42], rh: [15, 95]}
- name: unseen-infinite-slope-safety-factor
  formula: (coh + weight*z*cos(theta)**2*fric)/(weight*z*sin(theta)*cos(theta))
  variables: {coh: [2, 20], weight: [16, 21], z: [1, 5], theta: [0.25, 0.75], fric: [0.45, 0.85]}
# Astronomy
- name: unseen-apparent-magnitude-with-extinction
  formula: mabs + 2.1715*log(dist/10) + 3.1*ebv
  variables: {mabs: [-5, 10], dist: [50, 5000], ebv: [0, 1]}
- name: unseen-hohmann-transfer-first-burn
  formula: sqrt(398600/r1)*(sqrt(2*r2/(r1 + r2)) - 1)
  variables: {r1: [6600, 8400], r2: [10000, 45000]}
- name: unseen-planet-equilibrium-temperature
  formula: tstar*sqrt(0.002325*rstar/a)*(1 - albedo)**0.25
  variables: {tstar: [3500, 7000], rstar: [0.5, 1.6], a: [0.05, 2], albedo: [0, 0.7]}
- name: unseen-nfw-halo-enclosed-mass
  formula: 4*pi*rho*rs**3*(log(1 + r/rs) - r/(r + rs))
  variables: {rho: [2.0e+6, 2.0e+7], rs: [10, 30], r: [5, 200]}
- name: unseen-sine-of-stellar-altitude
  formula: sin(lat)*sin(dec) + cos(lat)*cos(dec)*cos(ha)
  variables: {lat: [0, 1.1], dec: [-0.4, 1.2], ha: [-1.5, 1.5]}
# Economics and finance
- name: unseen-mortgage-monthly-payment
  formula: principal*(rate/12)/(1 - (1 + rate/12)**(-12*years))
  variables: {principal: [50000, 600000], rate: [0.02, 0.09], years: [10, 30]}
- name: unseen-ces-production-function
  formula: tfp*(0.35*capital**(-0.6) + 0.65*labour**(-0.6))**(-1.6667)
  variables: {tfp: [0.8, 2], capital: [10, 200], labour: [10, 200]}
- name: unseen-economic-production-quantity
  formula: sqrt(2*demand*setup/(hold*(1 - demand/prod)))
  variables: {demand: [1000, 8000], setup: [50, 500], hold: [1, 10], prod: [10000, 30000]}
- name: unseen-two-asset-portfolio-volatility
  formula: sqrt((w*s1)**2 + ((1 - w)*s2)**2 + 2*w*(1 - w)*corr*s1*s2)
  variables: {w: [0.1, 0.9], s1: [0.1, 0.35], s2: [0.03, 0.2], corr: [-0.5, 0.8]}
- name: unseen-solow-steady-state-output
  formula: (save/(growth + dep))**(alpha/(1 - alpha))
  variables: {save: [0.1, 0.4], growth: [0.01, 0.05], dep: [0.03, 0.1], alpha: [0.25, 0.45]}
# Acoustics and optics
- name: unseen-eyring-reverberation-time
  formula: 0.161*vol/(4*m*vol - surf*log(1 - alpha))
  variables: {vol: [500, 2000], m: [0.0005, 0.007], surf: [800, 1500], alpha: [0.08, 0.5]}
- name: unseen-helmholtz-resonator-frequency
  formula: 343/(2*pi)*sqrt(pi*r**2/(vol*(neck + 1.7*r)))
  variables: {r: [0.008, 0.04], vol: [0.0005, 0.01], neck: [0.01, 0.1]}
- name: unseen-room-sound-pressure-level
  formula: lw + 4.343*log(direct/(4*pi*r**2) + 4/room)
  variables: {lw: [70, 100], direct: [1, 8], r: [0.5, 8], room: [20, 500]}
- name: unseen-gaussian-beam-radius
  formula: w0*sqrt(1 + (wl*z/(pi*w0**2))**2)
  variables: {w0: [0.0002, 0.001], wl: [4.0e-7, 1.6e-6], z: [0.1, 5]}
- name: unseen-fabry-perot-transmission
  formula: 1/(1 + 4*refl/(1 - refl)**2*sin(phase/2)**2)
  variables: {refl: [0.1, 0.85], phase: [0, 6.28]}
