export { mongooseTypes } from './mongoose.js';
export { prismaTypes } from './prisma.js';
export { sequelizeTypes } from './sequelize.js';
export { typeormTypes } from './typeorm.js';
